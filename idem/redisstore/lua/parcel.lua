-- What the scripts that touch parcels share.
--
-- A shard's parcels are in four keys. The hash root..'p' maps a nonce to the
-- body, and nonce..'m' to the label. Three sorted sets hold the nonces: 'd' by due
-- time, 'c' by time of creation and 'o' in their own order.

local LABEL = '>ddI4' -- created, since, entries

-- readParcel appends a parcel's nonce, label and body, and returns the body's size.
local function readParcel(list, root, nonce)
  local parcel = call('HMGET', root .. 'p', nonce .. 'm', nonce)
  local n = #list
  list[n + 1], list[n + 2], list[n + 3] = nonce, parcel[1], parcel[2]
  return #parcel[2]
end

