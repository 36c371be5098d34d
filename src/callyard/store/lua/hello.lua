-- Mark an empty ledger with our format, and return the format that this one has.
run('SET', $VERSION, $FORMAT, 'NX')
return run('GET', $VERSION)
