-- Open: record the format, and check the user's permissions. A command refused
-- in the middle of a commit would leave it half written.
--
-- KEYS[2]    the format's key
-- ARGV[3]    the format of this code
-- ARGV[4..]  the commands that scripts use
--
-- Answers {the stored format, the commands that are forbidden}.

local forbidden = {}
for i = 4, #ARGV do
  -- Some servers check the number of arguments too, so try each that is in use.
  local allowed = false
  for count = 0, 3 do
    local ok, answer = pcall(redis.acl_check_cmd, ARGV[i], unpack({KEYS[1], KEYS[1], KEYS[1]}, 1, count))
    allowed = allowed or (ok and answer)
  end
  if not allowed then
    forbidden[#forbidden + 1] = ARGV[i]
  end
end
if #forbidden > 0 then
  return {'', forbidden}
end
return {call('SET', KEYS[2], ARGV[3], 'NX', 'GET') or ARGV[3], forbidden}
