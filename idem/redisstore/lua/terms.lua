-- Terms: count the index entries of some terms.
--
-- ARGV[3..]  the terms
--
-- Answers for each {its count over all the shards, and those members that are in tables}.

local terms = {}
for t = 3, #ARGV do
  local found, term = {0}, struct.pack('>I6', ARGV[t])
  for i = 2, #KEYS do
    local rest = get(openTable(KEYS[i] .. 'X'), term)
    found[1] = found[1] + call('ZCOUNT', KEYS[i] .. 'x', ARGV[t], ARGV[t]) + (rest and 1 or 0)
    found[#found + 1] = rest and term .. rest or nil
  end
  terms[t - 2] = found
end
return terms
