-- The steps of a call's life that several scripts share. A script that uses them ends with `commit`.
local BAND = 4e13  -- lanes sort by priority, then by the tenth of a millisecond of their last turn
local lanes, ended, gated_tools, has_followups = {}, {}, {}, false

-- Wake one worker that has room for this tool. A lost bell costs a moment: each beat lists the pending tools.
local function ring(tool)
  local worker
  repeat worker = run('SPOP', $IDLE .. tool)
  until not worker or run('PUBLISH', $BELL .. worker, 'r' .. tool) > 0
end

local function lane_key(tool, lane)
  return $LANE .. tool .. '\n' .. lane
end

-- A call that has had its turn once goes back to the front of its lane.
local latest
local function push(call, to_front)
  local lane = latest
  if not (lane and lane.tool == call.tool and lane.priority == call.priority and lane.caller == call.caller) then
    local name = (call.priority or 0) .. ':' .. (call.caller or '')
    local key = lane_key(call.tool, name)
    lane = lanes[key] or {tool = call.tool, priority = call.priority, caller = call.caller, name = name, back = {}}
    lanes[key], latest = lane, lane
  end
  if to_front then
    lane.front = lane.front or {}
    lane.front[#lane.front + 1] = call.id
  else
    lane.back[#lane.back + 1] = call.id
  end
end

local function set_timer(call, due)
  call.timer = due
  run('ZADD', $TIMERS, due, call.id)
  ring(call.tool)  -- workers learn of the next timer in an exchange
end

local function clear_timer(call)
  if call.timer then
    call.timer = nil
    run('ZREM', $TIMERS, call.id)
  end
end

-- A record is written anew at each change, so it holds only short arguments itself.
local function store_arguments(call, text)
  if #text > 512 then
    call.arguments = nil
    run('SET', $ARGUMENTS .. call.id, text)
  else
    if call.inputs then run('DEL', $ARGUMENTS .. call.id) end
    call.arguments = text
  end
end

local function follow_up(call)
  run('SADD', $FOLLOWUPS, call.id)
  has_followups = true
end

local function finish(call, status, payload)
  if call.status == 'awaiting_approval' then run('ZREM', $APPROVALS, call.id) end
  clear_timer(call)
  move(call, status, call.error_type, payload)
  call.finished = now
  call.ready, call.expires, call.progress = nil, nil, nil
  if status == 'success' then
    if not call.arguments then run('UNLINK', $ARGUMENTS .. call.id) end
    call.size, call.arguments = nil, nil
  else
    if not call.arguments then run('PEXPIRE', $ARGUMENTS .. call.id, keep_ms) end
    run('ZADD', $FAILED, now, call.id)
    local counts, field = tally(counted_as(call)), 'error:' .. call.error_type
    counts[field] = (counts[field] or 0) + 1
  end
  if call.celery then follow_up(call) end
  if call.steps then ended[#ended + 1] = call end
end

local function fail(call, failure)
  call.error, call.error_type = cjson.encode(failure), failure.type
  finish(call, 'error')
end

local function fail_unknown(call, what_happened, cause)
  fail(call, {type = 'outcome_unknown', cause = cause, message = what_happened .. ' ' .. $UNKNOWN_OUTCOME})
end

local function is_gated(tool)
  if gated_tools[tool] == nil then gated_tools[tool] = run('SISMEMBER', $GATED, tool) == 1 end
  return gated_tools[tool]
end

local function permission(call)
  return call.tool .. '\n' .. (call.caller or '')
end

-- Whether a gated call may go on. If not, it is parked.
local function passes_gate(call)
  if call.approver then return true end
  if run('SISMEMBER', $STANDING, permission(call)) == 1 then
    call.approver = 'standing permission'
    record_event(call, 'approved', call.approver)
    return true
  end
  move(call, 'awaiting_approval')
  notified[call] = true
  run('ZADD', $APPROVALS, now, call.id)
  set_timer(call, now + (call.approval_expires or total('approval_expires')))
  return false
end

local function admit(call)
  if (call.gated or is_gated(call.tool)) and not passes_gate(call) then return end
  move(call, 'queued')
  call.ready = max(now, call.created + (call.countdown or 0))
  if call.ready > now then set_timer(call, call.ready) else push(call) end
end

local function expire_if_overdue(call)
  local status, message = call.status, nil
  if status == 'awaiting_approval' and call.timer <= now then
    message = 'Nobody approved this call in time, so it did not run.'
  elseif call.expires and (status == 'queued' or status == 'retrying') and call.ready + call.expires < now then
    message = 'No worker took this call in time. The service may be down or overloaded.'
  end
  if message then
    local allowed = status == 'awaiting_approval' and call.timer - call.created or call.expires
    fail(call, {type = 'expired', message = message, limit = {name = 'expires', value = allowed / 1e6}})
  end
  return message ~= nil
end

local function unblock(step)
  if not step or step.status ~= 'blocked' then return end
  step.waits = step.waits - 1
  touch(step)
  if step.waits > 0 then return end
  if step.inputs then follow_up(step) else admit(step) end
end

-- A list and not recursion: one failure can end a chain of thousands of steps.
local function advance_batches()
  while #ended > 0 do
    local call = table.remove(ended)
    for _, id in ipairs(call.feeds or {}) do
      local step = load(id)
      if call.status == 'success' then unblock(step)
      elseif step and step.status == 'blocked' then
        fail(step, {type = 'dependency_failed', cause = call.error_type,
                    message = 'This step did not run, because an earlier one (' .. call.tool .. ') failed.'})
      end
    end
    for _, id in ipairs(call.precedes or {}) do unblock(load(id)) end
  end
end

local function write_lanes()
  advance_batches()
  for key, lane in pairs(lanes) do
    bulk('RPUSH', key, lane.back)
    if lane.front then
      local reversed = {}
      for index = #lane.front, 1, -1 do reversed[#reversed + 1] = lane.front[index] end
      bulk('LPUSH', key, reversed)
    end
    local score = (100 - (lane.priority or 0)) * BAND + floor(now / 100)
    if run('ZADD', $READY .. lane.tool, 'NX', score, lane.name) == 1 then run('SADD', $PENDING, lane.tool) end
    ring(lane.tool)
  end
  lanes, latest = {}, nil
end

local function commit()
  write_lanes()
  write()
end

local function watch(call, inbox)
  if not inbox or call.finished or string.find(call.watchers or '', inbox, 1, true) then return end
  -- The oldest inboxes may be of clients long gone. One that is still there reads again by itself.
  local others = string.match(call.watchers or '', '%S+' .. string.rep(' %S+', 15) .. '$$') or call.watchers
  call.watchers = others and others .. ' ' .. inbox or inbox
  touch(call)
end
