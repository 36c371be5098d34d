-- The changes that one script makes to calls. They gather here, and `write` stores them with few commands.
local LEGAL, pack, unpack_text = $TRANSITIONS, cmsgpack.pack, cmsgpack.unpack
local calls, dirty, dirty_count, packed, notified = {}, {}, 0, {}, {}
local events, event_count, tallies = {}, 0, {}
local depth_change, running_change = 0, 0

local function load_all(ids)
  local names, wanted, count = {}, {}, 0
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
    dirty_count = dirty_count + 1
    dirty[dirty_count] = call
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

local function record_event(call, name, detail, payload)
  local at = event_count
  events[at + 1], events[at + 2], events[at + 3], events[at + 4] = call.id, call.tool, call.caller or '', name
  events[at + 5], events[at + 6], events[at + 7] = call.attempt or 0, detail or '', payload or ''
  event_count = at + 7
end

-- A model can invent any number of names, and each counted name is a key and a metric's label.
local function counted_as(call)
  return call.error_type == 'not_found' and not call.attempt and '(unknown)' or call.tool
end

-- Calls in a row mostly make the same change, so each run of them is checked and counted once.
local run_tool, run_old, run_new, run_length
local function count_run()
  if not run_tool then return end
  local counts = tally(run_tool)
  counts[run_new] = (counts[run_new] or 0) + run_length
  if run_old then counts[run_old] = (counts[run_old] or 0) - run_length end
  if run_old == 'running' then running_change = running_change - run_length
  elseif run_old then depth_change = depth_change - run_length end
  if run_new == 'running' then running_change = running_change + run_length
  elseif LEGAL[run_new] then depth_change = depth_change + run_length end
end

local function move(call, status, detail, payload)
  local old, tool = call.status, call.tool
  if status == 'error' and not old then tool = counted_as(call) end
  if status == run_new and old == run_old and tool == run_tool then
    run_length = run_length + 1
  else
    local legal = LEGAL[old or 'new']
    if not (legal and legal[status]) then error('illegal change from ' .. (old or 'new') .. ' to ' .. status) end
    count_run()
    run_tool, run_old, run_new, run_length = tool, old, status, 1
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
  for index = 1, dirty_count do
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

local function raise_to(key, field, value)
  if value > (tonumber(run('HGET', key, field)) or 0) then run('HSET', key, field, value) end
end

local function write_tallies()
  count_run()
  for tool, counts in pairs(tallies) do
    local key = $STATS .. tool
    for field, change in pairs(counts) do
      if type(change) == 'table' then
        for bucket, count in pairs(change) do run('HINCRBY', key, field .. bucket, count) end
      elseif field == 'peak_kib' then
        raise_to(key, field, change)
      elseif change ~= 0 then
        local value = run('HINCRBY', key, field, change)
        if change > 0 and field == 'running' then raise_to(key, 'peak', value)
        elseif value == change then run('SADD', $COUNTED, tool) end
      end
    end
  end
  if depth_change ~= 0 then run('HINCRBY', $TOTALS, 'depth', depth_change) end
  if running_change ~= 0 then
    local running = run('HINCRBY', $TOTALS, 'running', running_change)
    if running_change > 0 then raise_to($TOTALS, 'peak', running) end
  end
end

local function write_events()
  if event_count == 0 then return end
  local text = pack(events)
  run('XADD', $AUDIT, '*', 'events', text)
  run('HINCRBY', $TOTALS, 'audit_bytes', #text)
  if run('XADD', $HOOKS, 'NOMKSTREAM', '*', 'events', text) then run('HINCRBY', $TOTALS, 'hook_bytes', #text) end
end

local function write()
  write_calls()
  write_tallies()
  write_events()
end
