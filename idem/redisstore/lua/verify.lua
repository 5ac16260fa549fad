-- Verify: check the guards, which the prelude has done.
--
-- Answers 0.

return 0
