-- Sweep: take parcels that are due, and make them due again later.
--
-- ARGV[3]    the milliseconds until they are due again
-- ARGV[4]    the bytes after which to stop
-- ARGV[5..]  for each shard, the most parcels to take
--
-- Answers {now, for each shard {nonce, label, body, ...}}.

local again, room, shards = digits(now + ARGV[3]), tonumber(ARGV[4]), {}
for i = 2, #KEYS do
  local root, parcels = KEYS[i], {}
  for _, nonce in ipairs(call('ZRANGE', root .. 'd', '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, ARGV[i + 3])) do
    if room <= 0 then
      break
    end
    room = room - readParcel(parcels, root, nonce)
    call('ZADD', root .. 'd', again, nonce)
  end
  shards[i - 1] = parcels
end
return {now, shards}
