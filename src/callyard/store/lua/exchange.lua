-- A worker's one round trip: report attempts, release what is due, and claim a parcel.
local me, held = $WORKER .. request.worker, $HELD .. request.worker

-- A request can arrive twice when its reply was lost, and a worker without a lease holds nothing.
-- Either way the worker must first learn, from a beat, what it holds.
local sequence = tonumber(run('HGET', me, 'sequence'))
local is_in_turn = sequence and sequence < request.sequence
if not (is_in_turn and is_all_staged) then
  drop_unused_staged()
  return is_in_turn and 'unstaged' or false
end
run('HSET', me, 'sequence', request.sequence)

-- A worker frozen past its lease may wake and report: by then the attempt has moved on.
local function is_current(call, attempt)
  return call and call.status == 'running' and call.worker == request.worker and call.attempt == attempt
end

-- Histograms share a tool's counts: run times under buckets from 0 up, and times in the queue from -1 down.
local log, BUCKETS_PER_LOG = math.log, 4 / math.log(2)
local function measure(call, spent)
  local counts, ran, waited = tally(call.tool), spent[1], call.started - call.ready
  if waited < 0 then waited = 0 end
  if not counts.run_us then counts.run_us, counts.queue_us, counts.cpu_us, counts.peak_kib = 0, 0, 0, 0 end
  call.spent = spent
  local up, down = log(ran + 1) * BUCKETS_PER_LOG, log(waited + 1) * BUCKETS_PER_LOG
  up, down = up - up % 1, -1 - (down - down % 1)
  counts[up], counts[down] = (counts[up] or 0) + 1, (counts[down] or 0) + 1
  counts.run_us, counts.queue_us = counts.run_us + ran, counts.queue_us + waited
  local cpu, memory, network = spent[2], spent[3], spent[4]
  if cpu < 0 then cpu, memory = -2 - cpu, -2 - memory end  -- pooled, or else unmeasured and still -1
  if network < 0 then network = -2 - network end
  if cpu > 0 then counts.cpu_us = counts.cpu_us + cpu end
  if memory > counts.peak_kib then counts.peak_kib = memory end
  if network > 0 then counts.network_bytes = (counts.network_bytes or 0) + network end
end

local function apply(call, outcome, index)
  local ending, text = outcome['end'], ARGV[index + 2]
  if outcome.spent then measure(call, outcome.spent) end
  if outcome.error then remember(call, outcome.error, outcome.traceback) end
  if outcome.pause then
    local slot = slot_of(call.tool, call.caller, outcome.per_caller)
    set_next_start(slot, max(next_start(slot), now + outcome.pause))
  end
  call.share = outcome.share or call.share
  if ending == 'success' then
    if staged[index] then
      call.large = true
      run('RENAME', staged[index], $RESULT .. call.id)
      run('PEXPIRE', $RESULT .. call.id, keep_ms)
    elseif #text > $LONG_TEXT then
      call.large = true
      run('SET', $RESULT .. call.id, text, 'PX', keep_ms)
    else
      call.result = text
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
  for index = 1, #outcomes do
    local outcome, id = outcomes[index], ids[index]
    local call = calls[id]
    if is_current(call, outcome.attempt) then
      done[#done + 1] = id
      apply(call, outcome, index)
    else
      stale[#stale + 1] = id
      if not (call and is_current(call, call.attempt)) then done[#done + 1] = id end
    end
  end
  bulk('SREM', held, done)
  free_slots(request.worker, done)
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
bulk('SADD', held, holds)
commit()
drop_unused_staged()
return {pack_all(parcel), waits, stale, next_timer, has_followups and 1 or 0}
