-- Apply: run commands that depend on nothing that is stored.
--
-- ARGV[3..]  the commands, each after its length
--
-- Answers 0.

runCommands(3, #ARGV)
return 0
