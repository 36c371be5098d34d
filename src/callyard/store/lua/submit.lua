-- Store new calls. An id that exists is a resend or a repeated key, and is returned as it stands.
-- Returns the catalog's version, the calls that are not simply queued, and the ids and reason of any refusal.

-- INFO is slow, so each look at memory grants an allowance of bytes that lasts until the next.
local function has_memory(bytes)
  if run('DECRBY', $ALLOWANCE, bytes) > 0 then return true end
  local used, most = info('memory', 'used_memory', 'maxmemory')
  local free = (most or 0) > 0 and most * 0.8 - used - bytes or 2 ^ 30
  run('SET', $ALLOWANCE, max(floor(free / 8), 0), 'PX', 1000)
  return free >= 0
end

-- While a worker keeps up, calls with nobody ahead of them go straight to it, which saves its claim.
-- Should the message be lost, the worker's next beat shows it the calls, and it hands them back.
local function hand_over(lane, places)
  local offers, ids = $OFFERS .. lane.tool, lane.back
  local worker, room = unpack(run('HRANDFIELD', offers, '1', 'WITHVALUES'))
  if not worker or room - places < 0 or run('EXISTS', $READY .. lane.tool) == 1 then return end
  if run('PUBSUB', 'NUMSUB', $BELL .. worker)[2] == 0 then
    run('HDEL', offers, worker)
    return
  end
  local parcel = {}
  for index = 1, #ids do
    local call = calls[ids[index]]
    parcel[index], call.attempt, call.worker, call.started = call, 1, worker, now
    move(call, 'running', worker)
  end
  bulk('SADD', $HELD .. worker, ids)
  if run('HINCRBY', offers, worker, -places) == 0 then run('HDEL', offers, worker) end
  return {worker, parcel}
end

local state = run('HMGET', $TOTALS, 'depth', 'catalog')
local incoming, names, bytes, extra_places = request.calls, {}, 0, {}
for index = 1, #incoming do
  local call = incoming[index]
  local size = call.size or 0
  names[index], bytes = call.id, bytes + size + 600
  if size >= $OFFER_BYTES then extra_places[call.tool] = (extra_places[call.tool] or 0) + floor(size / $OFFER_BYTES) end
end
load_all(names)

local room, reason = request.max_depth - (tonumber(state[1]) or 0), 'depth'
if not (is_all_staged and has_memory(bytes)) then room, reason = 0, 'memory' end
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
      if staged[index] then
        run('RENAME', staged[index], $ARGUMENTS .. call.id)
        run('PERSIST', $ARGUMENTS .. call.id)
      else
        store_arguments(call, ARGV[index + 2])
      end
      if call.waits then move(call, 'blocked') else admit(call) end
    end
    if call.status ~= 'queued' then notable[#notable + 1] = call end
  end
end

-- Among several lanes of one tool, priority and fair turns decide, and those are the claim's to apply.
local lanes_of, deliveries = {}, {}
for _, lane in pairs(lanes) do lanes_of[lane.tool] = (lanes_of[lane.tool] or 0) + 1 end
for key, lane in pairs(lanes) do
  local delivery = lanes_of[lane.tool] == 1 and hand_over(lane, #lane.back + (extra_places[lane.tool] or 0))
  if delivery then deliveries[#deliveries + 1], lanes[key], latest = delivery, nil, nil end
end
commit()
drop_unused_staged()
for _, delivery in ipairs(deliveries) do run('PUBLISH', $BELL .. delivery[1], pack_all(delivery[2])) end
return {state[2], pack_all(notable), refused, reason}
