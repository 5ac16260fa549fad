-- ByID: read tokens without their keys. It takes and answers what values.lua does.

local values, room = {}, tonumber(ARGV[3])
for i = 4, #ARGV do
  local token, expires = findPacked(ARGV[i], '')
  if not token then
    token = call('GET', ARGV[i])
    expires = token and call('PEXPIRETIME', ARGV[i]) or 0
  end
  values[2 * i - 7], values[2 * i - 6] = token, expires
  room = room - (token and #token or 0)
  if room <= 0 then
    break
  end
end
return values
