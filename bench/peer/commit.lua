-- Marks a token done and writes its order, both or neither.
-- KEYS: the token and, optionally, the order.
-- ARGV: the fence, the finished token, its retention in milliseconds, the order as
-- it was read, and the order as it shall be.
-- Answers 1, or 0 if the lease was lost or the order has changed.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
if KEYS[2] then
  if (redis.call('GET', KEYS[2]) or '') ~= ARGV[4] then
    redis.call('DEL', KEYS[1])
    return 0
  end
  redis.call('SET', KEYS[2], ARGV[5])
end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
