-- Admit: add a share to those of each shard, in place of any that it overlaps.
--
-- ARGV[3]  the share: epoch 8, serial 8, partitions 32
--
-- Answers 0.

local mine = ARGV[3]

-- One with no partitions is a turn at healing: see store.Share.
local function heals(share)
  return sub(share, 17) == string.rep('\0', SHARE - 16)
end

local function overlaps(share)
  for i = 17, SHARE do
    if bit.band(byte(share, i), byte(mine, i)) ~= 0 then
      return true
    end
  end
  return heals(share) and heals(mine)
end

-- Lua compares text by the locale, and not by its bytes.
local function later(share)
  for i = 9, 16 do
    if byte(share, i) ~= byte(mine, i) then
      return byte(share, i) > byte(mine, i)
    end
  end
end

local writes = {}
for i = 2, #KEYS do
  local name = KEYS[i] .. '~'
  local all, kept = call('GET', name) or '', mine
  for at = 1, #all, SHARE do
    local share = sub(all, at, at + SHARE - 1)
    if sub(share, 1, 8) == sub(mine, 1, 8) or heals(share) then
      if not overlaps(share) then
        kept = kept .. share
      elseif later(share) then
        return redis.error_reply('DEPOSED a later share has one of the partitions')
      end
    end
  end
  writes[2 * i - 3], writes[2 * i - 2] = name, kept
end
call('MSET', unpack(writes))
return 0
