-- What happens to calls that a worker held and did not finish.

-- The name under which a call counts against its tool's rate and concurrency.
local function slot_of(tool, caller, per_caller)
  return per_caller and tool .. '\n' .. (caller or '') or tool
end

local function free_slots(worker, ids)
  local seats = $SEATS .. worker
  if run('EXISTS', seats) == 0 then return end
  for _, id in ipairs(ids) do
    local slot = run('HGET', seats, id)
    if slot then
      run('HDEL', seats, id)
      if run('HINCRBY', $SLOTS, slot, -1) <= 0 then run('HDEL', $SLOTS, slot) end
      ring(string.match(slot, '[^\n]*'))
    end
  end
end

local function withdraw(tool, worker)
  run('SREM', $IDLE .. tool, worker)
  run('HDEL', $OFFERS .. tool, worker)
end

local function remember(call, failure, traceback)
  local history = call.history or {}
  history[#history + 1] = {attempt = call.attempt, at = now, worker = call.worker, error = failure, traceback = traceback}
  if #history > 20 then table.remove(history, 2) end
  call.history = history
end

local function requeue(call, reason)
  move(call, 'queued', reason)
  call.ready, call.progress = now, nil
  push(call, true)
end

local function lose(call, message)
  local failure = {type = 'worker_lost', message = message}
  remember(call, cjson.encode(failure))
  call.losses = (call.losses or 0) + 1
  if call.once then
    fail_unknown(call, message, 'worker_lost')
  elseif call.losses >= $MAX_LOSSES then
    failure.message = message .. ' That happened ' .. call.losses .. ' times, so it will not run again.'
    failure.limit = {name = 'max_losses', value = $MAX_LOSSES}
    fail(call, failure)
  else
    requeue(call, 'worker_lost')
  end
end
