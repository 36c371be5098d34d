-- A client has read these final results. Some go now, and the rest become the first to go when space is short.
local names = {}
for _, id in ipairs(request.drop) do
  if may_remove(id) then names[#names + 1] = $CALL .. id end
end
for _, id in ipairs(request.drop_large) do
  if may_remove(id) then names[#names + 1], names[#names + 2] = $CALL .. id, $RESULT .. id end
end
bulk('UNLINK', nil, names)
if #request.read > 0 then
  run('RPUSH', $DELIVERED, cmsgpack.pack({at = now, bytes = request.bytes, ids = request.read}))
  run('HINCRBY', $TOTALS, 'delivered_bytes', request.bytes)
end
