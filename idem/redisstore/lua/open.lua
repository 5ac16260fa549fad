-- Open: record the format, and check the user's permissions. A command refused
-- in the middle of a commit would leave it half written.
--
-- KEYS[2]    the format's key
-- ARGV[3]    the format of this code
-- ARGV[4..]  pairs: a command that scripts use, and how many arguments it needs
--
-- Answers {the stored format, the commands that are forbidden}.

local forbidden, sample = {}, {KEYS[1], KEYS[1], KEYS[1]}
for i = 4, #ARGV, 2 do
  if not redis.acl_check_cmd(ARGV[i], unpack(sample, 1, tonumber(ARGV[i + 1]))) then
    forbidden[#forbidden + 1] = ARGV[i]
  end
end
if #forbidden > 0 then
  return {'', forbidden}
end
return {call('SET', KEYS[2], ARGV[3], 'NX', 'GET') or ARGV[3], forbidden}
