-- ownCommands are those that a script carries out itself, given the place of their arguments.
local ownCommands = {}

-- runCommands runs the commands from ARGV[at] to ARGV[last]. Each follows its length.
local function runCommands(at, last)
  while at < last do
    local stop, own = at + ARGV[at], ownCommands[ARGV[at + 1]]
    if own then
      own(at + 2, stop)
    else
      call(unpack(ARGV, at + 1, stop))
    end
    at = stop + 1
  end
end

