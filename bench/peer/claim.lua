-- Leases a message's token and reads its order.
-- KEYS: the token and, optionally, the order.
-- ARGV: the fence, and the lease in milliseconds.
-- Answers {the token that was there, the order}, with '' for what is missing.
local token = redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'PX', ARGV[2])
return {token or '', KEYS[2] and redis.call('GET', KEYS[2]) or ''}
