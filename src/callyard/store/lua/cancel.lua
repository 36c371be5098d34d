-- End calls now. One that runs keeps its slot until its worker has stopped it.
load_all(request.ids)
local found = {}
for _, id in ipairs(request.ids) do
  local call = calls[id]
  if call and not call.finished then
    local running, failure = call.status == 'running', request.failure
    if running then
      run('SADD', $STOPS .. call.worker, id)
      run('PUBLISH', $BELL .. call.worker, 's' .. id)
    end
    if running and call.once and failure.cause then
      fail_unknown(call, failure.message, failure.cause)
    else
      local caveat = running and call.once and ' ' .. $UNKNOWN_OUTCOME or ''
      if failure.cause and call.status == 'queued' and not (call.attempt or call.timer) then
        caveat = ' No worker had taken it, so the service may be down or overloaded.'
      end
      fail(call, {type = 'cancelled', message = failure.message .. caveat, cause = failure.cause, limit = failure.limit})
    end
  end
  if call then found[#found + 1] = call end
end
commit()
return pack_all(found)
