-- The start of every script.
--
-- KEYS[1]    a key that never exists. While a slot is moving, Redis Cluster runs
--            a script only if the node has every key that it declares. So no
--            script runs on half a shard, where a key that has moved would look
--            absent and a write could fail after others had been made.
-- KEYS[2..]  the scope's root in each shard in use. It holds the permit, and the
--            names of the scope's other keys start with it.
-- ARGV[1]    a key to write, or ''. WAIT covers only its connection's writes, and
--            must also cover what a script merely read.
-- ARGV[2]    the permit to expect (store id 8, epoch 8), or '' for no check. A share may follow.
--
-- If ARGV has a single element, that holds all the arguments, each after its length
-- in 4 bytes. Some services limit their number.
--
-- Ids, fences and hashes stay opaque bytes. Times are milliseconds of Unix time,
-- stored as big-endian doubles. record.go describes the stored values.

local call, sub, byte = redis.call, string.sub, string.byte

local ARGV = ARGV
if #ARGV == 1 then
  local packed, at, n = ARGV[1], 1, 0
  ARGV = {}
  while at <= #packed do
    n = n + 1
    ARGV[n], at = struct.unpack('>I4c0', packed, at)
  end
end

local SHARE = 48
if #ARGV[2] > SHARE then
  local share, names = sub(ARGV[2], -SHARE), {}
  ARGV[2] = sub(ARGV[2], 1, -SHARE - 1)
  for i = 2, #KEYS do
    names[i - 1] = KEYS[i] .. '~'
  end
  for _, admitted in ipairs(call('MGET', unpack(names))) do
    if not admitted or not string.find(admitted, share, 1, true) then
      ARGV[2] = ARGV[2] .. '!' -- which no permit matches
      break
    end
  end
end

if ARGV[2] ~= '' then
  local permits, deposed = call('MGET', unpack(KEYS, 2)), false
  for i = 1, #permits do
    if permits[i] ~= ARGV[2] then
      if not permits[i] or sub(permits[i], 1, 8) ~= sub(ARGV[2], 1, 8) then
        return redis.error_reply('FORGOT the store id differs')
      end
      deposed = true
    end
  end
  if deposed then
    return redis.error_reply('DEPOSED the epoch differs')
  end
end

if ARGV[1] ~= '' then
  call('SET', ARGV[1], '')
end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- digits writes a time as a command's argument. Lua's own conversion may round.
local function digits(time)
  return string.format('%.0f', time)
end

