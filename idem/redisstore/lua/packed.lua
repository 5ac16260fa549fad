-- Where a finished token lies, once a consumer's worker has committed it.
--
-- If the commit writes an entity that does not expire, the token goes at the start of that
-- entity's record, which takes no command of its own. Any other goes into its shard's
-- table, which has the tokens' names without their ids. So does one that has a result, or
-- that finds the record full. Packed tokens count before a loose one of the same id.

local COMPACT, SHARED = 128, 16 -- parts of the first byte of a record that can hold tokens; see packed.go
local ENTRY, MOST = 39, 8 -- the size of a token there, and their number
local GRAIN = 4096 -- a packed token's expiry is a multiple of this

local function isCompact(record)
  return record and byte(record) >= COMPACT
end

-- tokensOf returns a record's tokens end to end, the newest first.
local function tokensOf(record)
  return isCompact(record) and sub(record, 2, 1 + ENTRY * (byte(record) % SHARED)) or ''
end

local function tokenTable(name)
  return openTable(sub(name, 1, -17))
end

-- packExpiry also returns the expiry as it is stored.
local function packExpiry(state, expires)
  local grains = math.ceil(expires / GRAIN)
  return struct.pack('>I4', 2 * grains + state - DONE), grains * GRAIN
end

-- expiryAt reads a packed token's expiry and state.
local function expiryAt(value, at)
  local n = struct.unpack('>I4', value, at)
  return (n - n % 2) / 2 * GRAIN, DONE + n % 2
end

-- loosen returns a packed token in the loose form, and its expiry, or nil if that has passed.
local function loosen(value)
  local expires, state = expiryAt(value, 1)
  if expires >= now then
    return string.char(state, 0, 0, 0, 0, 0) .. sub(value, 5), expires
  end
end

-- findPacked takes a token's name, and the tokens in its key's record. It answers as loosen.
local function findPacked(name, tokens)
  local id = sub(name, -16)
  local at = tokens ~= '' and string.find(tokens, id, 1, true)
  while at do
    if at % ENTRY == 1 and expiryAt(tokens, at + 16) >= now then
      return loosen(sub(tokens, at + 16, at + ENTRY - 1))
    end
    at = string.find(tokens, id, at + 1, true)
  end
  local value = get(tokenTable(name), id)
  if value then
    return loosen(value)
  end
end

-- groupSize reads a batch's shape, which has two bytes a group: how many tokens it has, or 0
-- for one without a key. It returns the number of tokens, and whether there is a key.
local function groupSize(shape, group)
  local high, low = byte(shape, 2 * group - 1, 2 * group)
  local count = high * 256 + low
  return count > 0 and count or 1, count > 0
end

