-- Swap: compare and set a register.
--
-- KEYS[2]  the group's hash
-- ARGV[3]  the name,  ARGV[4] the value to expect,  ARGV[5] the next one;
--          '' stands for absent
--
-- Answers 1 if the register now holds the next value, else 0.

local value = call('HGET', KEYS[2], ARGV[3]) or ''
if value == ARGV[5] then
  return 1
elseif value ~= ARGV[4] then
  return 0
elseif ARGV[5] == '' then
  call('HDEL', KEYS[2], ARGV[3])
else
  call('HSET', KEYS[2], ARGV[3], ARGV[5])
end
return 1
