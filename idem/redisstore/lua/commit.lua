-- Commit: write all of the groups, or none. Redis has no rollback, so nothing is
-- written before everything is checked.
--
-- ARGV[3]   the heads (zeros for absent) that the tokens, leases and entities must
--           have: state and fence, or version
-- ARGV[4]   the retention, in milliseconds
-- ARGV[5]   T, the number of tokens
-- ARGV[6]   K, the number of groups with a key
-- ARGV[7]   how many entries the parcel has; 0 for no parcel
-- ARGV[8]   its root,  ARGV[9] nonce,  ARGV[10] body,
-- ARGV[11]  and the milliseconds until it is due
-- ARGV[12]  the counter
-- ARGV[13]  the shape; see groupSize
-- then      T token names, K lease names, K entity names,
--           T tokens (a released one has its wait in place of the deadline, and one
--           to pack has TO_PACK plus its state in place of the expiry),
--           K entities ('' to leave one as it is), and
--           the commands that change timers, queues and the index, each after its length
--
-- Answers {the count's time} if it wrote, and otherwise adds the heads that it found.

local retention, T, K = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local shape, tokenAt = ARGV[13], 13
local leaseAt, entityAt = tokenAt + T, tokenAt + T + K
local newTokenAt = entityAt + K
local newEntityAt = newTokenAt + T

local counted = countCall(ARGV[12])
if not counted then
  return wentBack()
end

local stored = call('MGET', unpack(ARGV, tokenAt + 1, newTokenAt))
local heads, absent = {}, string.rep('\0', HEAD)
for i = 1, T + K do
  heads[i] = stored[i] and sub(stored[i], 1, HEAD) or absent
end
for i = T + K + 1, #stored do
  heads[i] = versionOf(stored[i])
end
if table.concat(heads) ~= ARGV[3] then
  local t, k = 0, 0
  for group = 1, #shape / 2 do
    local count, keyed = groupSize(shape, group)
    k = keyed and k + 1 or k
    for i = t + 1, t + count do
      heads[i] = sub(findPacked(ARGV[tokenAt + i], tokensOf(keyed and stored[T + K + k])) or heads[i], 1, HEAD)
    end
    t = t + count
  end
  return {counted, table.concat(heads)}
end

if ARGV[7] ~= '0' then
  local entries, root, nonce, body = tonumber(ARGV[7]), ARGV[8], ARGV[9], ARGV[10]
  if call('ZADD', root .. 'o', '0', nonce) == 0 then
    -- Other groups came first under this nonce. Their entries must stay.
    local first = call('HMGET', root .. 'p', nonce .. 'm', nonce)
    local created, since, had = struct.unpack(LABEL, first[1])
    call('HSET', root .. 'p', nonce .. 'm', struct.pack(LABEL, created, since, had + entries), nonce, first[2] .. body)
  else
    call('HSET', root .. 'p', nonce, body, nonce .. 'm', struct.pack(LABEL, now, now, entries))
    call('ZADD', root .. 'c', digits(now), nonce)
    call('ZADD', root .. 'd', digits(now + ARGV[11]), nonce)
  end
end

local keepUntil = now + retention
local BARE = 20 -- the size of a token to pack that has no result
local TO_PACK, done, packedUntil = 8, packExpiry(DONE, keepUntil)
local expiries = {[TO_PACK + DONE] = done, [TO_PACK + DEAD] = (packExpiry(DEAD, keepUntil))}
local ended, n = {unpack(ARGV, leaseAt + 1, leaseAt + K)}, K -- the claims to delete

-- putToken takes the tokens of a record, or nil if there is none to add to, and returns them.
local function putToken(name, token, tokens)
  local state = byte(token)
  if state == RELEASED then
    local due = now + deadlineOf(token)
    call('SET', name, withDeadline(token, due), 'PXAT', digits(due + retention))
  elseif state < TO_PACK then
    call('SET', name, token, 'PXAT', digits(keepUntil))
  else
    n = n + 1
    ended[n] = name
    if tokens and #token == BARE and #tokens < MOST * ENTRY then
      return sub(name, -16) .. expiries[state] .. sub(token, 2) .. tokens
    end
    local t = tokenTable(name)
    put(t, sub(name, -16), expiries[state] .. sub(token, 2))
    expect(t, packedUntil)
  end
  return tokens
end

local t, k = 0, 0
for group = 1, #shape / 2 do
  local count, keyed = groupSize(shape, group)
  local name, entity, old, had = nil, '', nil, nil
  if keyed then
    k = k + 1
    name, entity, old = ARGV[entityAt + k], ARGV[newEntityAt + k], stored[T + K + k]
  end
  if entity ~= '' and isCompact(entity) then
    had = tokensOf(old)
    if #had == MOST * ENTRY and expiryAt(had, #had - ENTRY + 17) < now then
      had = unexpired(had)
    end
  elseif entity ~= '' then
    spill(name, old)
  end
  local tokens = had
  for i = t + 1, t + count do
    tokens = putToken(ARGV[tokenAt + i], ARGV[newTokenAt + i], tokens)
  end
  t = t + count
  if entity ~= '' then
    putEntity(name, entity, old, tokens)
  end
  if tokens ~= had then
    expect(numberTable(name), packedUntil)
  end
end
saveEntities()
if n > 0 then
  call('DEL', unpack(ended))
end

runCommands(newEntityAt + K + 1, #ARGV)
saveTables()
return {counted}
