-- Requeue: replace a parcel, unless it has been cleared.
--
-- ARGV[3]  its nonce,  ARGV[4] since,  ARGV[5] entries,  ARGV[6] body
-- ARGV[7]  the milliseconds until it is due
--
-- Answers 0.

local root, nonce = KEYS[2], ARGV[3]
local label = call('HGET', root .. 'p', nonce .. 'm')
if label then
  local created = struct.unpack(LABEL, label)
  call('HSET', root .. 'p', nonce, ARGV[6], nonce .. 'm', struct.pack(LABEL, created, ARGV[4], ARGV[5]))
  call('ZADD', root .. 'd', digits(now + ARGV[7]), nonce)
end
return 0
