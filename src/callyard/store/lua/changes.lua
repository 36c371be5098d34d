-- The changes that one script makes to calls. They gather here, and `write` stores them with few commands.
local pack = cmsgpack.pack
local calls, dirty, packed, notified, tallies = {}, {}, {}, {}, {}

local function load_all(ids)
  local names, wanted, count, unpack_text = {}, {}, 0, cmsgpack.unpack
  for index = 1, #ids do
    local id = ids[index]
    if calls[id] == nil then
      count = count + 1
      names[count], wanted[count] = $CALL .. id, id
    end
  end
  for first = 1, count, 4000 do
    local texts = run('MGET', unpack(names, first, min(first + 3999, count)))
    for index = 1, #texts do
      local text = texts[index]
      calls[wanted[first + index - 1]] = text and unpack_text(text)
    end
  end
end

local function load(id)
  if calls[id] == nil then load_all({id}) end
  return calls[id]
end

local function touch(call)
  if packed[call] == nil then
    packed[call] = false
    dirty[#dirty + 1] = call
  end
end

local function tally(tool)
  local counts = tallies[tool]
  if not counts then
    counts = {}
    tallies[tool] = counts
  end
  return counts
end

-- Like events in a row are one group: name, tool, caller, attempt, detail, payload, a count, and that many ids.
local events, group = {}, 0
local function record_event(call, name, detail, payload)
  local list, at, tool, caller, attempt = events, group, call.tool, call.caller or '', call.attempt or 0
  detail, payload = detail or '', payload or ''
  if list[at + 1] ~= name or list[at + 2] ~= tool or list[at + 3] ~= caller or list[at + 4] ~= attempt
    or list[at + 5] ~= detail or list[at + 6] ~= payload then
    at = #list
    list[at + 1], list[at + 2], list[at + 3], list[at + 4] = name, tool, caller, attempt
    list[at + 5], list[at + 6], list[at + 7], group = detail, payload, 0, at
  end
  local count = list[at + 7] + 1
  list[at + 7], list[at + 7 + count] = count, call.id
end

-- A model can invent any number of names, and each counted name is a key and a metric's label.
local function counted_as(call)
  return call.error_type == 'not_found' and not call.attempt and '(unknown)' or call.tool
end

-- Calls in a row mostly make the same change, so each streak is checked and counted once.
local streak = {}
local function count_streak()
  if not streak.tool then return end
  local counts, old, new = tally(streak.tool), streak.old, streak.new
  counts[new] = (counts[new] or 0) + streak.length
  if old then counts[old] = (counts[old] or 0) - streak.length end
end

local function move(call, status, detail, payload)
  local old, tool, last = call.status, call.tool, streak
  if status == 'error' and not old then tool = counted_as(call) end
  if status == last.new and old == last.old and tool == last.tool then
    last.length = last.length + 1
  else
    local change = ' ' .. (old or 'new') .. '>' .. status .. ' '
    if not string.find($TRANSITIONS, change, 1, true) then error('illegal change' .. change) end
    count_streak()
    streak = {tool = tool, old = old, new = status, length = 1}
  end
  call.status = status
  record_event(call, status, detail, payload)
  touch(call)
end

-- MessagePack values as one array.
local function array_of(texts)
  texts[0] = struct.pack('>BI4', 0xdd, #texts)
  return table.concat(texts, '', 0)
end

-- Calls as one MessagePack array. Use it after `write`.
local function pack_all(list)
  local texts = {}
  for index = 1, #list do texts[index] = packed[list[index]] or pack(list[index]) end
  return array_of(texts)
end

local function write_calls()
  local open, open_count, outboxes = {}, 0, {}
  for index = 1, #dirty do
    local call = dirty[index]
    local watchers, final = call.watchers, call.finished
    if final then call.watchers = nil end
    local text = pack(call)
    packed[call] = text
    if final then
      run('SET', $CALL .. call.id, text, 'PX', keep_ms)
    else
      open[open_count + 1], open[open_count + 2] = $CALL .. call.id, text
      open_count = open_count + 2
    end
    if watchers and (final or notified[call]) then
      local outbox = outboxes[watchers]
      if outbox then outbox[#outbox + 1] = text else outboxes[watchers] = {text} end
    end
  end
  bulk('MSET', nil, open)
  for watchers, outbox in pairs(outboxes) do
    local message = array_of(outbox)
    for inbox in string.gmatch(watchers, '%S+') do run('PUBLISH', $INBOX .. inbox, message) end
  end
end

local function write()
  write_calls()
  if #events == 0 then return end
  local text, depth = pack(events), 0
  run('XADD', $AUDIT, '*', 'events', text)
  if run('XADD', $HOOKS, 'NOMKSTREAM', '*', 'events', text) then run('HINCRBY', $TOTALS, 'hook_bytes', #text) end
  count_streak()
  for _, counts in pairs(tallies) do
    depth = depth + (counts.queued or 0) + (counts.retrying or 0) + (counts.blocked or 0) + (counts.awaiting_approval or 0)
  end
  if depth ~= 0 then run('HINCRBY', $TOTALS, 'depth', depth) end
  if run('RPUSH', $TALLIES, pack({tallies, #text})) >= 100 then fold_tallies() end
end
