#include "ckpt/tiers/digest.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include <algorithm>
#include <memory>

#include "base/files.h"

namespace gpurota::ckpt::tiers {
namespace {

constexpr size_t kBufferBytes = size_t{1} << 20;
/// Bounds both the dirty pages of a copy, and how long it can seem to stand still.
constexpr Bytes kSyncEvery = mebibytes(64);

unsigned char* bytes_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

}  // namespace

Result<std::string> pour(int from, Bytes size, int to, Transfer& transfer) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (!hash || EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) != 1)
    return fail("OpenSSL has no SHA-256");
  ::posix_fadvise(from, 0, 0, POSIX_FADV_SEQUENTIAL);
  std::string buffer(std::min<uint64_t>(size.count, kBufferBytes), '\0');
  Bytes unsynced;
  for (Bytes left = size; left.count > 0;) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(::read(from, buffer.data(), std::min<uint64_t>(left.count, buffer.size())));
    if (count < 0) return fail_errno("cannot read it");
    if (count == 0) return Error{"it ends too soon", EBADMSG};
    const Bytes piece{static_cast<uint64_t>(count)};
    if (EVP_DigestUpdate(hash.get(), buffer.data(), piece.count) != 1) return fail("SHA-256 failed");
    if (to >= 0) TRY(write_all(to, {buffer.data(), piece.count}));
    left -= piece;
    unsynced += piece;
    if (unsynced >= kSyncEvery && to >= 0) {
      if (::fdatasync(to) != 0) return fail_errno("cannot write it");
      unsynced = {};
    }
    TRY(transfer.advance(piece));
  }
  if (to >= 0 && ::fsync(to) != 0) return fail_errno("cannot write it");
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  if (EVP_DigestFinal_ex(hash.get(), bytes_of(digest), nullptr) != 1) return fail("SHA-256 failed");
  return digest;
}

std::string sha256(std::string_view data) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  if (EVP_Digest(data.data(), data.size(), bytes_of(digest), nullptr, EVP_sha256(), nullptr) != 1) return {};
  return digest;
}

}  // namespace gpurota::ckpt::tiers
