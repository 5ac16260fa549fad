-- Amend: change the index entries of keys whose entities are as they were read.
--
-- ARGV[3..]  for each key: its entity's name, that entity's version and number ('' for none),
--            and how many arguments follow, which are commands
--
-- Answers 1 for each key whose entries were changed, and 0 for the others.

local made, at = {}, 3
while at <= #ARGV do
  local last = at + 2 + ARGV[at + 2]
  local record = call('GET', ARGV[at])
  local same = (record and versionOf(record) .. numberOf(record) or '') == ARGV[at + 1]
  if same then
    runCommands(at + 3, last)
  end
  made[#made + 1], at = same and 1 or 0, last + 1
end
saveTables()
return made
