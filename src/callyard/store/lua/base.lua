-- Every script takes one MessagePack request, the milliseconds that results are kept, then users' JSON texts.
local request, keep_ms = cmsgpack.unpack(ARGV[1]), ARGV[2]
local run, floor, min, max = redis.call, math.floor, math.min, math.max
local clock = run('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Lua's stack holds some 8,000 values, so long lists go in pieces. `key` may be nil.
local function bulk(command, key, values)
  for first = 1, #values, 4000 do
    local last = min(first + 3999, #values)
    if key then run(command, key, unpack(values, first, last)) else run(command, unpack(values, first, last)) end
  end
end

local function total(field)
  return tonumber(run('HGET', $TOTALS, field)) or 0
end

-- A released id may since have become a new call, if it follows from a key. Random ids are spared the look.
local RANDOM_ID_LENGTH = 24
local function may_remove(id)
  return #id == RANDOM_ID_LENGTH or run('PTTL', $CALL .. id) ~= -1
end

-- A number from INFO, or nil where an ACL forbids the command.
local function info(section, ...)
  local text, numbers = redis.pcall('INFO', section), {}
  if type(text) ~= 'string' then return nil end
  for index, name in ipairs({...}) do numbers[index] = tonumber(string.match(text, '\n' .. name .. ':(%d+)')) end
  return unpack(numbers)
end
