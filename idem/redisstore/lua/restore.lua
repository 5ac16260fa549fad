-- Restore: write records over what is stored.
--
-- ARGV[3]  until when claims must look for tokens by their ids; 0 if this call adds none
-- ARGV[4]  K,  ARGV[5] T,  ARGV[6] P: the numbers of keys, tokens and parcels
-- then     for each key: its root, the key, and its entity or '' to leave that as it is
--          for each token: its name, the token, its expiry, 1 if it has no key, and 1 to pack it
--          for each parcel: its root, nonce, created, since, entries and body
--          and the commands that set and cancel timers, each after its length
--
-- Answers 0.

local ATTEMPTS = 26

local lookUntil = tonumber(ARGV[3])
if lookUntil > now then
  for i = 2, #KEYS do
    if call('PEXPIRETIME', KEYS[i] .. 'i') < lookUntil then
      call('SET', KEYS[i] .. 'i', '', 'PXAT', ARGV[3])
    end
  end
end

-- supersedes is store.TokenRecord.Supersedes.
local function supersedes(token, stored)
  if isFinal(stored) or isFinal(token) then
    return not isFinal(stored)
  end
  return byte(stored) ~= CLAIMED and (struct.unpack('>I4', stored, ATTEMPTS)) <= (struct.unpack('>I4', token, ATTEMPTS))
end

-- A key's tokens leave its record, so that those which follow can replace them.
local at = 7
for _ = 1, tonumber(ARGV[4]) do
  local root, key, entity = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  local name = root .. 'e' .. key
  local old = call('GET', name)
  call('DEL', root .. 'l' .. key)
  spill(name, old)
  if entity ~= '' then
    putEntity(name, entity, old, '')
  elseif tokensOf(old) ~= '' then
    call('SET', name, withTokens(old, ''))
  end
  at = at + 3
end
saveEntities()

for _ = 1, tonumber(ARGV[5]) do
  local name, token, expires = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  local stored = ARGV[at + 3] == '1' and (findPacked(name, '') or call('GET', name))
  if expires > now and (not stored or supersedes(token, stored)) then
    local t, id = tokenTable(name), sub(name, -16)
    if ARGV[at + 4] == '1' then
      local expiry, rounded = packExpiry(byte(token), expires)
      call('DEL', name)
      put(t, id, expiry .. sub(token, 7))
      expect(t, rounded)
    else
      remove(t, id)
      call('SET', name, token, 'PXAT', ARGV[at + 2])
    end
  end
  at = at + 5
end

for _ = 1, tonumber(ARGV[6]) do
  local root, nonce, created = ARGV[at], ARGV[at + 1], ARGV[at + 2]
  call('HSET', root .. 'p', nonce, ARGV[at + 5], nonce .. 'm', struct.pack(LABEL, created, ARGV[at + 3], ARGV[at + 4]))
  call('ZADD', root .. 'o', '0', nonce)
  call('ZADD', root .. 'c', created, nonce)
  call('ZADD', root .. 'd', digits(now), nonce)
  at = at + 6
end

runCommands(at, #ARGV)
saveTables()
return 0
