-- A worker's one round trip: report attempts, release what is due, and claim a parcel.
local INLINE_BYTES = 16384
local me, held = $WORKER .. request.worker, $HELD .. request.worker

-- A request can arrive twice when its reply was lost, and a worker without a lease holds nothing.
-- Either way the worker must first learn, from a beat, what it holds.
local sequence = tonumber(run('HGET', me, 'sequence'))
if not sequence or sequence >= request.sequence then return false end
run('HSET', me, 'sequence', request.sequence)

-- A worker frozen past its lease may wake and report: by then the attempt has moved on.
local function is_current(call, attempt)
  return call and call.status == 'running' and call.worker == request.worker and call.attempt == attempt
end

local log, BUCKETS_PER_LOG = math.log, 4 / math.log(2)
local function observe(histogram, microseconds)
  local bucket = log(microseconds + 1) * BUCKETS_PER_LOG
  bucket = bucket - bucket % 1
  histogram[bucket] = (histogram[bucket] or 0) + 1
end

local function measure(call, spent)
  local counts, waited = tally(call.tool), call.started - call.ready
  if waited < 0 then waited = 0 end
  if not counts.run_us then
    counts['run:'], counts['queue:'], counts.run_us, counts.queue_us, counts.cpu_us, counts.peak_kib = {}, {}, 0, 0, 0, 0
  end
  call.spent = spent
  observe(counts['run:'], spent[1])
  observe(counts['queue:'], waited)
  counts.run_us, counts.queue_us = counts.run_us + spent[1], counts.queue_us + waited
  local cpu, memory, network = spent[2], spent[3], spent[4]
  if cpu < 0 then cpu, memory = -2 - cpu, -2 - memory end  -- pooled, or else unmeasured and still -1
  if network < 0 then network = -2 - network end
  if cpu > 0 then counts.cpu_us = counts.cpu_us + cpu end
  if memory > counts.peak_kib then counts.peak_kib = memory end
  if network > 0 then counts.network_bytes = (counts.network_bytes or 0) + network end
end

local function apply(call, outcome, text)
  local ending = outcome['end']
  if outcome.spent then measure(call, outcome.spent) end
  if outcome.error then remember(call, outcome.error, outcome.traceback) end
  if outcome.pause then
    local slot = slot_of(call.tool, call.caller, outcome.per_caller)
    set_next_start(slot, max(next_start(slot), now + outcome.pause))
  end
  call.share = outcome.share or call.share
  if ending == 'success' then
    if #text <= INLINE_BYTES then
      call.result = text
    else
      call.large = true
      run('SET', $RESULT .. call.id, text, 'PX', keep_ms)
    end
    finish(call, 'success', outcome.payload)
  elseif ending == 'error' then
    call.error, call.error_type = text, outcome.error_type
    finish(call, 'error', outcome.payload)
  elseif ending == 'retry' then
    local counts = tally(call.tool)
    counts.retries = (counts.retries or 0) + 1
    move(call, 'retrying', outcome.error_type)
    call.failures, call.ready, call.progress = (call.failures or 0) + 1, now + outcome.delay, nil
    set_timer(call, call.ready)
  elseif ending == 'lost' or (ending == 'rerun' and call.once) then
    lose(call, text)
  elseif ending == 'rerun' then
    requeue(call, 'rerun')
  else
    local ready = call.ready
    call.attempt = call.attempt > 1 and call.attempt - 1 or nil
    requeue(call, 'unstarted')
    call.ready = ready
  end
end

-- Returns the ids whose reports were refused.
local function report(outcomes)
  local ids, stale, done = {}, {}, {}
  if #outcomes == 0 then return stale end
  for index = 1, #outcomes do ids[index] = outcomes[index].id end
  load_all(ids)
  local slots = run('HMGET', held, unpack(ids))
  for index = 1, #outcomes do
    local outcome, id, slot = outcomes[index], ids[index], slots[index]
    local call = calls[id]
    local current = is_current(call, outcome.attempt)
    if slot and (current or not (call and is_current(call, call.attempt))) then
      -- Two attempts at one call may be reported together, and they held one slot.
      if slot == '' then done[#done + 1] = id elseif run('HDEL', held, id) == 1 then free_slot(slot) end
    end
    if current then apply(call, outcome, ARGV[index + 2]) else stale[#stale + 1] = id end
  end
  bulk('HDEL', held, done)
  bulk('SREM', $STOPS .. request.worker, stale)
  return stale
end

local function take_notes(notes)
  for _, note in ipairs(notes) do
    local call = load(note.id)
    if call and note.violation then
      record_event(call, 'violation', note.violation)
    elseif is_current(call, note.attempt) then
      call.progress, notified[call] = note.progress, true
      touch(call)
    end
  end
end

-- Returns the microseconds until the next timer, or -1.
local function release_due()
  local first = run('ZRANGE', $TIMERS, 0, 0, 'WITHSCORES')[2]
  if not first then return -1 end
  if first - now > 0 then return first - now end
  local ids = run('ZRANGE', $TIMERS, '-inf', now, 'BYSCORE', 'LIMIT', 0, 500)
  load_all(ids)
  bulk('ZREM', $TIMERS, ids)
  for _, id in ipairs(ids) do
    local call = calls[id]
    if call and call.timer and not expire_if_overdue(call) then
      call.timer = nil
      if call.status == 'retrying' then move(call, 'queued', 'retry') else touch(call) end
      push(call, call.attempt ~= nil)
    end
  end
  return 0
end

take_notes(request.notes)
local stale = report(request.outcomes)
local next_timer = release_due()
write_lanes()
local waits = {}
for index, want in ipairs(request.wants) do waits[index] = claim(want) end
bulk('HSET', held, holds)
commit()

local long_arguments = {}
for _, call in ipairs(parcel) do
  if not call.arguments then long_arguments[#long_arguments + 1] = run('GET', $ARGUMENTS .. call.id) end
end
return {pack_all(parcel), long_arguments, waits, stale, next_timer, has_followups and 1 or 0}
