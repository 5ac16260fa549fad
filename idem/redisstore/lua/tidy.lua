-- Tidy: delete expired tokens from one bucket of each shard's table, and from the records that one
-- bucket of the scope's numbers leads to.
--
-- ARGV[3]  the milliseconds for which a table rests after a pass
--
-- Answers 1 if a pass has yet to end, else 0.

local function tidyTokens(t, bucket)
  local all, expired = call('HGETALL', bucket), {}
  for i = 1, #all, 2 do
    local expires = expiryAt(all[i + 1], 1)
    if expires < now then
      expired[#expired + 1] = all[i]
    else
      expect(t, expires)
    end
  end
  if #expired > 0 then
    removeFrom(t, bucket, unpack(expired))
  end
end

local function tidyRecords(t, bucket, root)
  local all = call('HGETALL', bucket)
  for i = 2, #all, 2 do
    local name = root .. 'e' .. all[i]
    local record = call('GET', name)
    local had = tokensOf(record)
    local kept, earliest = unexpired(had)
    if kept ~= had then
      call('SET', name, withTokens(record, kept))
    end
    expect(t, earliest)
  end
end

local more = 0

local function advance(t, tidy, root)
  if t.cursor == 0 then
    if t.due >= now or t.rest > now then
      return
    end
    t.due = NEVER
  end
  local bucket
  bucket, t.cursor = step(t, t.cursor)
  t.rest, t.changed = now + ARGV[3], true
  tidy(t, bucket, root)
  more = t.cursor > 0 and t.count > 0 and 1 or more
end

for i = 2, #KEYS do
  advance(openTable(string.match(KEYS[i], '^.-}') .. 't'), tidyTokens)
  advance(openTable(KEYS[i] .. 'N'), tidyRecords, KEYS[i])
end
saveTables()
return more
