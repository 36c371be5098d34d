-- Store new calls. An id that exists is a resend or a repeated key, and is returned as it stands.
-- Returns the catalog's version, the calls that are not simply queued, and the ids and reason of any refusal.

-- INFO is slow, so each look at memory grants an allowance of bytes that lasts until the next.
local function has_memory(bytes)
  local allowance = tonumber(run('GET', $ALLOWANCE))
  if allowance and allowance >= bytes then
    run('DECRBY', $ALLOWANCE, bytes)
    return true
  end
  local used, most = info('memory', 'used_memory', 'maxmemory')
  local free = (most or 0) > 0 and most * 0.8 - used - bytes or 2 ^ 30
  if free < 0 then return false end
  run('SET', $ALLOWANCE, floor(free / 8), 'PX', 1000)
  return true
end

-- A lone call with nobody ahead of it goes straight to an idle worker, which saves that worker's claim.
-- Should the message be lost, the worker's next beat shows it the call, and it hands that back.
local function hand_over(call)
  if not call.arguments or run('EXISTS', $READY .. call.tool) == 1 then return false end
  local worker = run('SPOP', $OFFERS .. call.tool)
  if not worker then return false end
  call.attempt, call.worker, call.started = 1, worker, now
  if run('PUBLISH', $BELL .. worker, 'c' .. array_of({cmsgpack.pack(call)})) == 0 then
    call.attempt, call.worker, call.started = nil, nil, nil
    return false
  end
  move(call, 'running', worker)
  run('HSET', $HELD .. worker, call.id, '')
  return true
end

local state = run('HMGET', $TOTALS, 'depth', 'catalog')
local incoming, names, bytes = request.calls, {}, 0
for index = 1, #incoming do
  names[index] = incoming[index].id
  bytes = bytes + (incoming[index].size or 0) + 600
end
load_all(names)

local room, reason = request.max_depth - (tonumber(state[1]) or 0), 'depth'
if not has_memory(bytes) then room, reason = 0, 'memory' end
if request.whole and room < #incoming then room = 0 end

local notable, refused = {}, {}
for index = 1, #incoming do
  local call = incoming[index]
  local known = calls[call.id]
  if known then
    expire_if_overdue(known)
    watch(known, call.watchers)
    notable[#notable + 1] = known
  elseif room <= 0 then
    refused[#refused + 1] = call.id
  else
    calls[call.id], call.created = call, now
    if call.error then
      finish(call, 'error')
    else
      room = room - 1
      store_arguments(call, ARGV[index + 2])
      if call.waits then move(call, 'blocked') else admit(call, #incoming == 1 and hand_over) end
    end
    if call.status ~= 'queued' and call.status ~= 'running' then notable[#notable + 1] = call end
  end
end
commit()
return {state[2], pack_all(notable), refused, reason}
