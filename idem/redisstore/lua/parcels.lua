-- Parcels: list one shard's parcels in the order of their nonces.
--
-- ARGV[3]  the nonce to start after
-- ARGV[4]  the most parcels,  ARGV[5] the bytes after which to stop
--
-- Answers {nonce, label, body, ...}.

local parcels, room = {}, tonumber(ARGV[5])
for _, nonce in ipairs(call('ZRANGE', KEYS[2] .. 'o', '(' .. ARGV[3], '+', 'BYLEX', 'LIMIT', 0, ARGV[4])) do
  if room <= 0 then
    break
  end
  room = room - readParcel(parcels, KEYS[2], nonce)
end
return parcels
