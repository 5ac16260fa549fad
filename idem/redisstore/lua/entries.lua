-- Commands for the index entries of attributes' values; see index.go. Each takes a root and
-- members. No entry is in both the table and the sorted set, and none moves between them.

function ownCommands.LIST(at, last)
  local t, set = openTable(ARGV[at] .. 'X'), ARGV[at] .. 'x'
  for i = at + 1, last do
    local term, rest = sub(ARGV[i], 1, 6), sub(ARGV[i], 7)
    local held = get(t, term)
    if not held and call('ZREM', set, ARGV[i]) == 0 then
      put(t, term, rest)
    elseif held ~= rest then
      call('ZADD', set, digits((struct.unpack('>I6', term))), ARGV[i])
    end
  end
end

function ownCommands.UNLIST(at, last)
  local t = openTable(ARGV[at] .. 'X')
  for i = at + 1, last do
    local term = sub(ARGV[i], 1, 6)
    if get(t, term) == sub(ARGV[i], 7) then
      remove(t, term)
    else
      call('ZREM', ARGV[at] .. 'x', ARGV[i])
    end
  end
end

