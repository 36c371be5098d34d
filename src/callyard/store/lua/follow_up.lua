-- Close follow-ups: give piped steps their arguments or their refusal, and pass on results to Celery's backend.
for index, done in ipairs(request) do
  local call, text = load(done.id), ARGV[index + 2]
  if run('SREM', $FOLLOWUPS, done.id) == 1 and call then
    if done.backend_key then
      run('SET', done.backend_key, text, 'PX', keep_ms)
      run('PUBLISH', done.backend_key, text)
    elseif call.status == 'blocked' and done.error_type then
      call.error, call.error_type = text, done.error_type
      finish(call, 'error')
    elseif call.status == 'blocked' then
      store_arguments(call, text)
      call.size, call.inputs = #text, nil
      admit(call)
    end
  end
end
commit()
