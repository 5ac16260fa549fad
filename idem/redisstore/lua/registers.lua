-- Registers: read from a group.
--
-- KEYS[2]    the group's hash
-- ARGV[3..]  names; none for all
--
-- Answers {now, {name, value, ...}}.

if #ARGV == 2 then
  return {now, call('HGETALL', KEYS[2])}
end
local found = {}
for i = 3, #ARGV do
  local value = call('HGET', KEYS[2], ARGV[i])
  if value then
    found[#found + 1] = ARGV[i]
    found[#found + 1] = value
  end
end
return {now, found}
