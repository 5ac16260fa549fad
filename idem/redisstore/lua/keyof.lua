-- KeyOf: find an entity's key.
--
-- ARGV[3]  its number
--
-- Answers the key, or ''.

for i = 2, #KEYS do
  local key = get(openTable(KEYS[i] .. 'N'), ARGV[3]) or call('GET', KEYS[i] .. 'n' .. ARGV[3])
  if key then
    return key
  end
end
return ''
