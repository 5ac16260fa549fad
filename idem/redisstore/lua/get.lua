-- Get: read strings.
--
-- ARGV[3..]  their names
--
-- Answers their values.

return call('MGET', unpack(ARGV, 3))
