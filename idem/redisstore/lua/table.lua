-- A table maps short fields to short values, in about the memory of their bytes.
--
-- It is a header, and hashes that are small enough for Redis to pack: its buckets. As
-- entries come and go, one bucket at a time is split or merged (linear hashing), so
-- no call moves more entries than it writes, give or take a bucket. Each table hashes
-- with secret factors, so a sender who chooses ids cannot crowd a bucket.
--
-- count      entries
-- size, low  buckets, and the power of two that is not above that
-- a, b       the factors
-- due, rest  tidy.lua begins a pass once an entry has expired, and it has rested
-- cursor     where that pass goes on, or 0
--
-- A script that changes a table ends with saveTables.

local HEADER = '>dI4I4I4I4ddI4'
local LOAD = 40 -- entries a bucket. One that is next to be split has twice as many; Redis packs 128.
local PRIME, NEVER = 67108859, 2^52

local tables = {}

local function openTable(name)
  local t = tables[name]
  if not t then
    t = {name = name, count = 0, size = 1, low = 1, a = 0, b = 0, due = NEVER, rest = 0, cursor = 0, changed = false}
    local header = call('GET', name)
    if header then
      t.count, t.size, t.low, t.a, t.b, t.due, t.rest, t.cursor = struct.unpack(HEADER, header)
    end
    tables[name] = t
  end
  return t
end

local function saveTables()
  local writes, n = {}, 0
  for name, t in pairs(tables) do
    if t.changed and t.count == 0 then
      call('DEL', name)
    elseif t.changed then
      writes[n + 1], writes[n + 2], n = name, struct.pack(HEADER, t.count, t.size, t.low, t.a, t.b, t.due, t.rest, t.cursor), n + 2
    end
  end
  if n > 0 then
    call('MSET', unpack(writes))
  end
end

-- hashOf reads a field's last six bytes. No product is too large for a double.
local function hashOf(t, field)
  local x, y = struct.unpack('>I3I3', field, #field - 5)
  local h = (x * t.a + y * t.b) % PRIME
  return h * h % PRIME * h % PRIME
end

local function indexOf(t, hash)
  local index = hash % (2 * t.low)
  return index < t.size and index or index - t.low
end

local function bucketAt(t, index)
  return struct.pack('>c0I4', t.name, index)
end

local function bucketOf(t, field)
  return bucketAt(t, indexOf(t, hashOf(t, field)))
end

local function split(t)
  local index, span = t.size, 2 * t.low
  local from = bucketAt(t, index - t.low)
  local all, moved, fields, n = call('HGETALL', from), {}, {}, 0
  for i = 1, #all, 2 do
    if hashOf(t, all[i]) % span == index then
      n = n + 1
      fields[n], moved[2 * n - 1], moved[2 * n] = all[i], all[i], all[i + 1]
    end
  end
  if n > 0 then
    call('HSET', bucketAt(t, index), unpack(moved))
    call('HDEL', from, unpack(fields))
  end
  t.size = index + 1
  if t.size == span then
    t.low = span
  end
end

local function merge(t)
  t.size = t.size - 1
  if t.size < t.low then
    t.low = t.low / 2
  end
  local from = bucketAt(t, t.size)
  local all = call('HGETALL', from)
  if #all > 0 then
    call('HSET', bucketAt(t, t.size - t.low), unpack(all))
    call('DEL', from)
  end
end

local function get(t, field)
  return t.count > 0 and call('HGET', bucketOf(t, field), field)
end

local function put(t, field, value)
  if t.a == 0 then
    local seed = redis.sha1hex(clock[2] .. field .. value)
    t.a, t.b = tonumber(sub(seed, 1, 6), 16) + 1, tonumber(sub(seed, 7, 12), 16) + 1
  end
  t.count, t.changed = t.count + call('HSET', bucketOf(t, field), field, value), true
  if t.count > t.size * LOAD then
    split(t)
  end
end

-- removeFrom takes fields of one bucket.
local function removeFrom(t, bucket, ...)
  t.count, t.changed = t.count - call('HDEL', bucket, ...), true
  while t.size > 1 and t.count < (t.size - 1) * LOAD * 0.75 do
    merge(t)
  end
end

local function remove(t, field)
  if t.count > 0 then
    removeFrom(t, bucketOf(t, field), field)
  end
end

-- expect notes that tidy.lua will find work in a table after a time.
local function expect(t, time)
  if time < t.due then
    t.due, t.changed = time, true
  end
end

-- step returns the bucket at a cursor, and the next cursor, which is 0 after the last. As in
-- SCAN, the cursor counts with its bits reversed, so no split or merge makes it miss an entry.
local function step(t, cursor)
  local index = indexOf(t, cursor)
  local bucket, bit = bucketAt(t, index), t.low
  if index >= t.size - t.low and index < t.low then -- it is yet to be split
    bit = bit / 2
  end
  while bit >= 1 and index >= bit do
    index, bit = index - bit, bit / 2
  end
  return bucket, bit >= 1 and index + bit or 0
end

