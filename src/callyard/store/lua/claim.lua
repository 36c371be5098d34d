-- Taking a parcel: this is where priority, fair turns, rates and concurrency apply.
local CATCH_UP = 25000  -- how late a rate-limited claim may be and still get the starts that it missed
local MOST_LANES = 1000
local parcel, holds = {}, {}
local bytes_left, looks_left = 4 * 2 ^ 20, 4000  -- these bound what the worker then fetches, and this script's time

local function next_start(slot)
  return max(tonumber(run('GET', $RATE .. slot)) or now, now - CATCH_UP)
end

local function set_next_start(slot, at)
  run('SET', $RATE .. slot, at, 'PX', max(floor((at - now) / 1000), 0) + 1000)
end

-- How many of `count` calls may start under a slot's limits, and how long to wait if its rate allows none.
local function allowed(want, slot, count)
  if want.concurrency then count = min(count, want.concurrency - (tonumber(run('HGET', $SLOTS, slot)) or 0)) end
  if count <= 0 or not want.interval then return count end
  local start = next_start(slot)
  if start > now then return 0, start - now end
  return min(count, floor((now - start) / want.interval) + 1)
end

local function start(call, want, slot)
  call.attempt, call.worker, call.started, call.once = (call.attempt or 0) + 1, request.worker, now, want.once
  move(call, 'running', request.worker)
  parcel[#parcel + 1] = call
  holds[#holds + 1] = call.id
  if want.concurrency then run('HSET', $SEATS .. request.worker, call.id, slot) end
  bytes_left = bytes_left - (call.size or 0)
end

-- Start up to `count` calls from one lane. Ids of calls that ended while they waited are dropped here.
local function take(want, key, slot, count)
  local ids, taken, looked = run('LRANGE', key, 0, count - 1), 0, 0
  load_all(ids)
  while looked < #ids and bytes_left > 0 do
    looked = looked + 1
    local call = calls[ids[looked]]
    if call and call.status == 'queued' and not call.timer and not expire_if_overdue(call)
      and (not want.gated or passes_gate(call)) then
      start(call, want, slot)
      taken = taken + 1
    end
  end
  looks_left = looks_left - looked - 1
  run('LTRIM', key, looked, -1)
  if taken > 0 and want.concurrency then run('HINCRBY', $SLOTS, slot, taken) end
  if taken > 0 and want.interval then set_next_start(slot, next_start(slot) + taken * want.interval) end
  return taken
end

-- The first lanes after `skip` that share one priority, and that priority's band.
local function next_lanes(ready, skip)
  local rows, names = run('ZRANGE', ready, skip, skip + 63, 'WITHSCORES'), {}
  local band = rows[2] and floor(rows[2] / BAND)
  for index = 1, #rows, 2 do
    if floor(rows[index + 1] / BAND) ~= band then break end
    names[#names + 1] = rows[index]
  end
  return names, band
end

-- Returns when to ask again: 0 for as soon as there is room, microseconds under a rate, or -1 for when rung.
local function claim(want)
  local tool, room, ready = want.tool, want.room, $READY .. want.tool
  local held_back, wait, turn = 0, nil, floor(now / 100)
  while room > 0 and bytes_left > 0 and looks_left > 0 do
    local names, band = next_lanes(ready, held_back)
    if #names == 0 or held_back >= (want.per_caller and MOST_LANES or 1) then
      run('SADD', $IDLE .. tool, request.worker)
      if not (want.interval or want.concurrency or want.gated or want.once) then
        run('HSET', $OFFERS .. tool, request.worker, room)
      end
      return wait and math.ceil(wait) or -1
    end
    local share = math.ceil(room / #names)
    for _, name in ipairs(names) do
      local slot = slot_of(tool, string.match(name, ':(.*)'), want.per_caller)
      local count, delay = allowed(want, slot, min(share, room))
      if count <= 0 then
        held_back, wait = held_back + 1, delay and min(delay, wait or delay) or wait
        if not want.per_caller then break end
      else
        local key = lane_key(tool, name)
        room, turn = room - take(want, key, slot, count), turn + 1
        if run('EXISTS', key) == 1 then run('ZADD', ready, band * BAND + turn, name) else run('ZREM', ready, name) end
        if room == 0 or bytes_left <= 0 then break end
      end
    end
  end
  withdraw(tool, request.worker)
  if run('EXISTS', ready) == 1 then ring(tool) end
  return 0
end
