-- Follows requests to block devices, from the process that asked to their completion.
--
--   local latency = hist("ns")
--   require("blockio").watch(function(io) latency:add(io.device_ns, io.disk) end)

local blockio = {}

local OPERATIONS = { [0] = "read", "write", "flush", "discard", [9] = "zero" }

---@class blockio.Request
---@field comm string? `nil` for a request that the kernel made itself, or that began before tracing did
---@field pid integer?
---@field disk string?
---@field operation "read"|"write"|"flush"|"discard"|"zero"|"other"
---@field sector integer in units of 512 bytes
---@field bytes integer
---@field queue_ns integer from its creation until it was issued to the device
---@field device_ns integer from its issue until its completion
---@field ustack Stack? where it was made, if the option `stacks` is set
---@field kstack Stack?

--- Calls `action` as each request completes; with a target, each request that the target made. The
--- action runs in an interrupt, so it should use `request` and not `comm()` or `pid()`.
---@param action fun(request: blockio.Request)
---@param options? { stacks: boolean? }
function blockio.watch(action, options)
  local owners, in_flight = map("requests in a queue"), map("requests on a device")
  local has_target, has_stacks = target() ~= nil, options and options.stacks

  -- Only here is the asking process sure to be the current one.
  tracepoint({ "raw:block_getrq", "raw:block_bio_frontmerge" }, function(bio)
    local owner = { comm = comm(), pid = pid(), made = nsecs() }
    if has_stacks then owner.ustack, owner.kstack = ustack(), kstack() end
    owners[bio] = owner
  end)

  tracepoint("raw:block_rq_issue", { all = true }, function(address)
    local request = cast("struct request", address)
    local bio = addressof(request.bio)
    -- A device that was busy gets the same request again.
    local owner = owners[bio] or in_flight[address]
    if not owner and has_target then return end
    owners[bio] = nil
    local io = {
      comm = owner and owner.comm, pid = owner and owner.pid, made = owner and owner.made or nsecs(),
      issued = nsecs(), sector = request.__sector, bytes = request.__data_len,
    }
    if has_stacks then io.ustack, io.kstack = owner and owner.ustack, owner and owner.kstack end
    in_flight[address] = io
  end)

  tracepoint("raw:block_rq_complete", { all = true }, function(address, _, bytes_done)
    local io, request = in_flight[address], cast("struct request", address)
    if not io or bytes_done < request.__data_len then return end
    in_flight[address] = nil
    local disk = request.q.disk
    action{
      comm = io.comm, pid = io.pid, disk = disk and disk.disk_name,
      operation = OPERATIONS[request.cmd_flags & 0xff] or "other", sector = io.sector, bytes = io.bytes,
      queue_ns = io.issued - io.made, device_ns = nsecs() - io.issued, ustack = io.ustack, kstack = io.kstack,
    }
  end)
end

return blockio
