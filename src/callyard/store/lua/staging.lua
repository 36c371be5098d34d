-- Lua hashes every byte of a string, so long texts wait under keys of their own: `staged` has them by position.
local staged, is_all_staged = request.staged or {}, true
for _, key in pairs(staged) do
  if run('EXISTS', key) == 0 then is_all_staged = false end  -- a full Redis refuses them
end

local function drop_unused_staged()
  for _, key in pairs(staged) do run('UNLINK', key) end
end
