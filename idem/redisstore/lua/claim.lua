-- Claim: lease tokens and their keys.
--
-- ARGV[3]  the head of a claim: CLAIMED and the fence
-- ARGV[4]  the lease, in milliseconds
-- ARGV[5]  how long after its deadline an abandoned claim is dropped; 0 for never
-- ARGV[6]  1 to mark the claims as made alone, else 0
-- ARGV[7]  the shape; see groupSize
-- ARGV[8]  T, the number of tokens
-- ARGV[9]  K, the number of groups with a key
-- ARGV[10] the counter
-- ARGV[11] 1 if the caller has looked for the tokens by their ids, else 0
-- then     T token names, K lease names, K entity names,
--          T offers (fingerprint 8, stamp 8), and
--          pairs: a token's number, from 1, and what was found by its id
--
-- The answer starts with 1 if tokens must be looked for by their ids, else 0. If they
-- must and were not, nothing follows and nothing is written. Otherwise there follow
-- the count's time, now, and the entities of the keys that were leased. Unless all was
-- new, there follow each token as it now stands (nil if it was absent), and the busy
-- groups, from 0.

local head, keep, alone, shape = ARGV[3], tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7]
local T, K = tonumber(ARGV[8]), tonumber(ARGV[9])
local tokenAt = 11
local leaseAt, entityAt, offerAt = tokenAt + T, tokenAt + T + K, tokenAt + T + 2 * K
local foundAt = offerAt + T

local byID = K > 0 and call('GET', KEYS[2] .. 'i') and 1 or 0
if byID == 1 and ARGV[11] == '0' then
  return {1}
end
local counted = countCall(ARGV[10])
if not counted then
  return wentBack()
end

local deadline = now + ARGV[4]
local lease = head .. struct.pack('>d', deadline)
local tail = struct.pack('>I4BBBd', 0, 0, 0, alone, deadline)

local writes, n = {}, 0

local function expireWrites()
  if keep > 0 then
    local at = digits(deadline + keep)
    for i = 1, n, 2 do
      call('PEXPIREAT', writes[i], at)
    end
  end
end

local records = K > 0 and call('MGET', unpack(ARGV, entityAt + 1, entityAt + K)) or {}
local packed, t, k = {}, 0, 0
for group = 1, #shape / 2 do
  local count, keyed = groupSize(shape, group)
  k = keyed and k + 1 or k
  local recorded = keyed and tokensOf(records[k]) or ''
  for i = t + 1, t + count do
    packed[i] = findPacked(ARGV[tokenAt + i], recorded)
  end
  t = t + count
end

-- The usual batch is all new, and one MSETNX claims it.
for i = 1, T do
  writes[n + 1], writes[n + 2], n = ARGV[tokenAt + i], head .. ARGV[offerAt + i] .. tail, n + 2
end
for i = 1, K do
  writes[n + 1], writes[n + 2], n = ARGV[leaseAt + i], lease, n + 2
end
if #ARGV == foundAt and not next(packed) and call('MSETNX', unpack(writes)) == 1 then
  expireWrites()
  return {byID, counted, now, records}
end

local fence = sub(head, 2)

-- reclaim decides on a token that is not final. It returns the value to store, if
-- the token is ours, and whether the group is busy.
local function reclaim(old, offer)
  if sub(old, HEAD + 1, HEAD + 8) ~= sub(offer, 1, 8) then
    return nil, false
  end
  local claimed, ours = byte(old) == CLAIMED, sub(old, 2, HEAD) == fence
  if ours then
    return claimed and withDeadline(old, deadline), not claimed
  end
  if deadlineOf(old) > now then
    return nil, claimed
  end
  local strikes, deaths, wasAlone = byte(old, STRIKES, STRIKES + 2)
  if claimed then
    strikes, deaths = math.min(strikes + 1, 255), math.min(deaths + wasAlone, 255)
  end
  return head .. sub(old, HEAD + 1, STRIKES - 1) .. struct.pack('>BBBd', strikes, deaths, alone, deadline), false
end

local tokens = call('MGET', unpack(ARGV, tokenAt + 1, tokenAt + T))
for i, token in pairs(packed) do
  tokens[i] = token
end
for i = foundAt + 1, #ARGV, 2 do
  local at, found = tonumber(ARGV[i]), ARGV[i + 1]
  if not tokens[at] or (isFinal(found) and not isFinal(tokens[at])) then
    tokens[at] = found
  end
end
local leases = K > 0 and call('MGET', unpack(ARGV, leaseAt + 1, leaseAt + K))
local entities, busy = {}, {}
t, k, n = 0, 0, 0
for group = 1, #shape / 2 do
  local before, blocked, count, keyed = n, false, groupSize(shape, group)
  for _ = 1, count do
    t = t + 1
    local old, new = tokens[t], nil
    if not old then
      new = head .. ARGV[offerAt + t] .. tail
    else
      local state = byte(old)
      if state ~= DONE and state ~= DEAD then
        local taken
        new, taken = reclaim(old, ARGV[offerAt + t])
        tokens[t], blocked = new or old, blocked or taken
      end
    end
    if new then
      writes[n + 1], writes[n + 2], n = ARGV[tokenAt + t], new, n + 2
    end
  end
  if keyed then
    k = k + 1
    if n > before and not blocked then
      local other = leases[k]
      blocked = other and sub(other, 1, HEAD) ~= head and deadlineOf(other) > now
      if not blocked then
        writes[n + 1], writes[n + 2], n = ARGV[leaseAt + k], lease, n + 2
        entities[#entities + 1] = records[k]
      end
    end
  end
  if blocked then
    n, busy[#busy + 1] = before, group - 1
  end
end

if n > 0 then
  call('MSET', unpack(writes, 1, n))
  expireWrites()
end
return {byID, counted, now, entities, tokens, busy}
