-- Error numbers and their names, which are the same on x86-64 and aarch64.
--
--   if result == -errno.ENOENT then print(errno.name(result)) end

---@class errno
---@field [string] integer each error's number, such as `errno.EAGAIN`
local errno = {}

-- Each name has the number after the one before it, unless it has its own. Those from 512 on are
-- the kernel's private ones, which tracers see and programs should not.
local NAMES = [[
  1=EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT ENOTBLK EBUSY EEXIST
  EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE
  EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP 42=ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH
  ENOCSI EL2HLT EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT 59=EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE
  ENOLINK EADV ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD
  ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT
  EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH
  ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN
  EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
  ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON EFTYPE
  512=ERESTARTSYS ERESTARTNOINTR ERESTARTNOHAND ENOIOCTLCMD ERESTART_RESTARTBLOCK EPROBE_DEFER EOPENSTALE ENOPARAM
  521=EBADHANDLE ENOTSYNC EBADCOOKIE ENOTSUPP ETOOSMALL ESERVERFAULT EBADTYPE EJUKEBOX EIOCBQUEUED ERECALLCONFLICT
  ENOGRACE
]]

--- The names, by number.
---@type table<integer, string>
errno.names = {}

local number
for own, name in NAMES:gmatch("(%d*)=?(E[%w_]+)") do
  number = tonumber(own) or number + 1
  errno.names[number], errno[name] = name, number
end
errno.EWOULDBLOCK, errno.EDEADLOCK, errno.ENOTSUP = errno.EAGAIN, errno.EDEADLK, errno.EOPNOTSUPP
errno.EFSBADCRC, errno.EFSCORRUPTED = errno.EBADMSG, errno.EUCLEAN

--- Both `2` and `-2` return `"ENOENT"`. A number without a name returns its digits.
---@param code integer
---@return string
function errno.name(code)
  return errno.names[math.abs(code)] or tostring(math.abs(code))
end

--- Whether the result of a system call or a kernel function is an error, and not a value or a pointer.
---@param result integer
---@return boolean
function errno.is_error(result)
  return result < 0 and result >= -4095
end

--- The name of the error in a result, or `nil` if the result is not an error.
---@param result integer
---@return string?
function errno.of(result)
  return errno.is_error(result) and errno.name(result) or nil
end

return errno
