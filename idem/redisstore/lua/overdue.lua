-- Overdue: count the entries of old parcels.
--
-- ARGV[3]  the age, in milliseconds, beyond which a parcel counts
-- ARGV[4]  the count at which to stop
--
-- Answers {entries, the age of the oldest}.

local PAGE = 1000
local before, most = '(' .. digits(now - ARGV[3]), tonumber(ARGV[4])
local entries, oldest = 0, 0
for i = 2, #KEYS do
  local root = KEYS[i]
  local count = call('ZCOUNT', root .. 'c', '-inf', before)
  for from = 0, count - 1, PAGE do
    -- A shard's first page is always read, since it has the oldest parcel.
    if from > 0 and entries >= most then
      break
    end
    local fields = call('ZRANGE', root .. 'c', from, math.min(from + PAGE, count) - 1)
    for j = 1, #fields do
      fields[j] = fields[j] .. 'm'
    end
    for _, label in ipairs(call('HMGET', root .. 'p', unpack(fields))) do
      local created, _, n = struct.unpack(LABEL, label)
      entries, oldest = entries + n, math.max(oldest, now - created)
    end
  end
end
return {entries, oldest}
