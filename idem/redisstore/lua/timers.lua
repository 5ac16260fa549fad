-- Timers: list the earliest timers of each shard.
--
-- ARGV[3]  the latest due time
-- ARGV[4]  the most timers from one sorted set
--
-- Answers two lists {member, due, ...} for each shard: users' timers, then
-- parking ones.

local lists = {}
for i = 2, #KEYS do
  for _, letter in ipairs({'t', 'k'}) do
    lists[#lists + 1] = call('ZRANGE', KEYS[i] .. letter, '-inf', ARGV[3], 'BYSCORE', 'LIMIT', 0, ARGV[4], 'WITHSCORES')
  end
end
return lists
