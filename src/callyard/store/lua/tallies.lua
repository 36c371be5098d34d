-- Scripts queue their counts in one command each, and they are added up here: many at once, or before they are read.
local function fold_tallies()
  local entries, sums, running, rise, audit_bytes = run('LRANGE', $TALLIES, 0, -1), {}, 0, 0, 0
  if #entries == 0 then return end
  run('DEL', $TALLIES)
  for index = 1, #entries do
    local entry = cmsgpack.unpack(entries[index])
    for tool, counts in pairs(entry[1]) do
      local sum = sums[tool] or {peak = 0, peak_kib = 0, running = 0}
      for field, change in pairs(counts) do
        sum[field] = field == 'peak_kib' and max(sum[field], change) or (sum[field] or 0) + change
      end
      sums[tool], sum.peak, running = sum, max(sum.peak, sum.running), running + (counts.running or 0)
    end
    rise, audit_bytes = max(rise, running), audit_bytes + entry[2]
  end

  -- `sum.peak` is how far `running` rose above where it began. A number is a histogram's bucket.
  local function add(key, sum)
    local was = run('HMGET', key, 'running', 'peak', 'peak_kib')
    sum.peak = max((was[1] or 0) + sum.peak - (was[2] or 0), 0)
    sum.peak_kib = max(sum.peak_kib - (was[3] or 0), 0)
    for field, change in pairs(sum) do
      if type(field) == 'number' then field = field < 0 and 'queue:' .. -1 - field or 'run:' .. field end
      if change ~= 0 then run('HINCRBY', key, field, change) end
    end
  end
  for tool, sum in pairs(sums) do
    add($STATS .. tool, sum)
    run('SADD', $COUNTED, tool)
  end
  add($TOTALS, {running = running, peak = rise, peak_kib = 0, audit_bytes = audit_bytes})
end
