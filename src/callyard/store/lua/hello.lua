-- Mark an empty ledger with our format, and return the format that this one has.
-- A new ACL user has no channels, and a script that is refused halfway is not rolled back.
if not (redis.acl_check_cmd('PUBLISH', $BELL, '') and redis.acl_check_cmd('PUBLISH', $INBOX, '')) then return false end
run('SET', $VERSION, $FORMAT, 'NX')
return run('GET', $VERSION)
