-- Return those of the calls that exist, and add the reader's inbox to each that is not final.
-- With no worker left to do it, the reader is who ends a call that is overdue.
local function is_abandoned(call)
  if call.status ~= 'running' or not call.expires or call.started + call.expires > now then return false end
  local lease = tonumber(run('ZSCORE', $LEASES, call.worker)) or 0
  if lease + call.expires > now then return false end
  -- After an outage of Redis itself every lease looks old, so the first reader to see it only starts a clock.
  local key = $WORKER .. call.worker
  run('HSETNX', key, 'missed', now)
  return run('HGET', key, 'missed') + request.lease < now
end

local function give_up(call)
  run('SADD', $STOPS .. call.worker, call.id)
  if call.once then
    fail_unknown(call, 'The worker that ran this call was lost.', 'worker_lost')
  else
    fail(call, {type = 'worker_lost', message = 'The worker that ran this call was lost, and no other is left.'})
  end
end

load_all(request.ids)
local found = {}
for _, id in ipairs(request.ids) do
  local call = calls[id]
  if call then
    if is_abandoned(call) then give_up(call) else expire_if_overdue(call) end
    watch(call, request.inbox)
    found[#found + 1] = call
  end
end
commit()
return pack_all(found)
