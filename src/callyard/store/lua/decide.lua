-- A person's answer to a parked call. The first answer stands.
local call = load(request.id)
if not call then return pack_all({}) end
if call.status == 'awaiting_approval' and not expire_if_overdue(call) then
  if request.denial then
    record_event(call, 'denied', request.by)
    call.error, call.error_type = request.denial, 'denied'
    finish(call, 'error')
  else
    if request.always then run('SADD', $STANDING, permission(call)) end
    call.approver = request.by
    record_event(call, request.always and 'approved_always' or 'approved', request.by)
    run('ZREM', $APPROVALS, call.id)
    clear_timer(call)
    admit(call)
  end
end
commit()
return pack_all({call})
