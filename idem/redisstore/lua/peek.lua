-- Peek: read a token.
--
-- ARGV[3]  its name,  ARGV[4] that of its key's entity, or ''
--
-- Answers {the token, something if tokens must be looked for by their ids}.

local record = ARGV[4] ~= '' and call('GET', ARGV[4])
return {findPacked(ARGV[3], tokensOf(record)) or call('GET', ARGV[3]), call('GET', KEYS[2] .. 'i')}
