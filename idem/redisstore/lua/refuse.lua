-- Refuse: give up what is left of groups that cannot be committed.
--
-- ARGV[3]    the retention, in milliseconds
-- ARGV[4..]  pairs: the name of a token or lease, and the head of its claim
--
-- Answers 0.

local keepUntil = digits(now + ARGV[3])
for i = 4, #ARGV, 2 do
  local value = call('GET', ARGV[i])
  if value and sub(value, 1, HEAD) == ARGV[i + 1] then
    if #value < STRIKES then
      call('DEL', ARGV[i])
    else
      call('SET', ARGV[i], withDeadline(string.char(REFUSED) .. sub(value, 2), 0), 'PXAT', keepUntil)
    end
  end
end
return 0
