-- A client has read these final results. Some go now, and the rest become the first to go when space is short.
local names = {}
for index, id in ipairs(request.drop) do names[2 * index - 1], names[2 * index] = $CALL .. id, $RESULT .. id end
bulk('UNLINK', nil, names)
if #request.read > 0 then
  run('RPUSH', $DELIVERED, cmsgpack.pack({at = now, bytes = request.bytes, ids = request.read}))
  run('HINCRBY', $TOTALS, 'delivered_bytes', request.bytes)
end
