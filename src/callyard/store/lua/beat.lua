-- A worker's heartbeat and the upkeep that goes with it, or its leaving.
local me = $WORKER .. request.worker

local function tools_of(worker)
  local tools = run('HGET', $WORKER .. worker, 'tools')
  return tools and cmsgpack.unpack(tools) or {}
end

-- A worker that has missed two beats may be frozen or cut off, and calls handed to it would wait out its lease.
local function withdraw_stale_offers()
  for _, worker in ipairs(run('ZRANGE', $LEASES, 0, 2)) do
    if now - (tonumber(run('HGET', $WORKER .. worker, 'beat')) or 0) > 2.2e6 then
      for _, tool in ipairs(tools_of(worker)) do run('HDEL', $OFFERS .. tool, worker) end
    end
  end
end

local function retire(worker)
  local holds = run('SMEMBERS', $HELD .. worker)
  free_slots(worker, holds)
  for _, id in ipairs(holds) do
    local call = load(id)
    if call and call.status == 'running' and call.worker == worker then
      lose(call, 'The worker that ran this call was lost.')
    end
  end
  for _, tool in ipairs(tools_of(worker)) do withdraw(tool, worker) end
  run('DEL', $WORKER .. worker, $HELD .. worker, $STOPS .. worker)
  run('ZREM', $LEASES, worker)
end

-- Returns since when this worker has reached Redis without a gap.
local function renew()
  local state = run('HMGET', me, 'beat', 'steady')
  -- A new worker cannot tell a dead fleet from one that is about to return, so it too waits, though less.
  local steady = tonumber(state[2]) or (request.sequence > 0 and now or now - floor(request.lease / 2))
  if state[1] and now - state[1] > request.lease / 2 then steady = now end
  run('HSET', me, 'beat', now, 'steady', steady, 'sequence', request.sequence)
  run('HDEL', me, 'missed')
  run('ZADD', $LEASES, now + request.lease, request.worker)
  if request.tools then
    run('HSET', me, 'tools', cmsgpack.pack(request.tools))
    for _, tool in ipairs(request.tools) do run('SADD', $IDLE .. tool, request.worker) end
  end
  return steady
end

-- After an outage every lease has lapsed, though the workers live and hold results: they get one lease to return.
local function rescue(steady)
  local lapsed = run('ZRANGE', $LEASES, '-inf', now, 'BYSCORE', 'LIMIT', 0, 10)
  if #lapsed == 0 or now - steady < request.lease then return end
  if (info('server', 'uptime_in_seconds') or math.huge) * 1e6 < request.lease then return end
  for _, worker in ipairs(lapsed) do retire(worker) end
end

-- Lanes of a tool that no worker serves are never claimed, so their overdue and ended calls leave here.
local function sweep(tool, looks)
  local ready = $READY .. tool
  for _, lane in ipairs(run('ZRANDMEMBER', ready, 10)) do
    local key = lane_key(tool, lane)
    while looks > 0 do
      local id = run('LINDEX', key, 0)
      if not id then run('ZREM', ready, lane) break end
      local call = load(id)
      looks = looks - 1
      if call and call.status == 'queued' and not expire_if_overdue(call) then break end
      run('LPOP', key)
    end
  end
  if run('EXISTS', ready) == 0 then run('SREM', $PENDING, tool) end
  return looks
end

if request.leaving then
  retire(request.worker)
  commit()
  return false
end
-- A beat that was overtaken must not wind the sequence back.
if (tonumber(run('HGET', me, 'sequence')) or 0) > request.sequence then return false end

local known = run('HEXISTS', me, 'tools')
rescue(renew())
withdraw_stale_offers()
local looks = 1000
for _, tool in ipairs(run('SMEMBERS', $PENDING)) do looks = sweep(tool, looks) end
commit()

return {run('SMEMBERS', $HELD .. request.worker), run('SMEMBERS', $STOPS .. request.worker), run('SMEMBERS', $PENDING),
        run('EXISTS', $TIMERS), run('EXISTS', $FOLLOWUPS), known, now}
