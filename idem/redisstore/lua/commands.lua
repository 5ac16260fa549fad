-- runCommands runs the commands from ARGV[at] on. Each follows its length.
local function runCommands(at)
  local last = #ARGV
  while at < last do
    local stop = at + ARGV[at]
    call(unpack(ARGV, at + 1, stop))
    at = stop + 1
  end
end

